"""X-Wines: ratings of wines, collected on the web. All vintages of a wine are one item."""

from bench import Dataset, Download, register_dataset

# The makers have since removed the file, so this is an earlier commit of their own repository.
REPOSITORY = "rogerioxavier/X-Wines/6082668ce552912497a8ec0836655497502e383f"
FILE = "XWines_Slim_1K_wines_150K_ratings.zip"

register_dataset(
    Dataset(
        "x-wines-slim",
        "X-Wines Slim: ratings of 1,007 wines over ten years, with times read as UTC",
        licence="CC0",
        citation="de Azambuja, Morais and Filipe 2023, X-Wines, Big Data Cogn. Comput. 7(1), 20",
        download=Download(
            f"https://raw.githubusercontent.com/{REPOSITORY}/Dataset/last/{FILE}",
            "sha256:6ffd494e53eb4098b0e9cf38ffac6322967d6b0b8b5106a833f482bd58db9ebf",
        ),
        events=("XWines_Slim_150K_ratings.csv",),
        columns="user=UserID,item=WineID,time=Date,label=Rating",
        counts=(150_000, 10_561, 1_007),
    )
)
