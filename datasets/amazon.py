"""The 5-core Amazon review categories of McAuley's lab, in their 2014, 2018 and 2023 layouts."""

from bench import Dataset, Download, register_dataset

COMMON_CATEGORIES = """
    Automotive Books CDs_and_Vinyl Cell_Phones_and_Accessories Clothing_Shoes_and_Jewelry
    Electronics Grocery_and_Gourmet_Food Home_and_Kitchen Kindle_Store Movies_and_TV
    Musical_Instruments Office_Products Patio_Lawn_and_Garden Pet_Supplies Sports_and_Outdoors
    Tools_and_Home_Improvement Toys_and_Games Video_Games
"""
SINCE_2018 = """
    All_Beauty Arts_Crafts_and_Sewing Gift_Cards Industrial_and_Scientific Magazine_Subscriptions
    Software
"""
LAB = "https://mcauleylab.ucsd.edu/public_datasets/data"

# year: address, citation, and the categories beyond the common ones
EDITIONS = {
    2014: (
        "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles/reviews_{}_5.json.gz",
        "He and McAuley 2016, Ups and Downs",
        "Amazon_Instant_Video Apps_for_Android Baby Beauty Digital_Music Health_and_Personal_Care",
    ),
    2018: (
        LAB + "/amazon_v2/categoryFilesSmall/{}_5.json.gz",
        "Ni, Li and McAuley 2019, Justifying Recommendations using Distantly-Labeled Reviews",
        SINCE_2018 + "AMAZON_FASHION Appliances Digital_Music Luxury_Beauty Prime_Pantry",
    ),
    2023: (
        LAB + "/amazon_2023/benchmark/5core/rating_only/{}.csv.gz",
        "Hou et al. 2024, Bridging Language and Items for Retrieval and Recommendation",
        SINCE_2018 + "Baby_Products Beauty_and_Personal_Care Health_and_Household Unknown",
    ),
}

# name: the published numbers of rows, users and items
COUNTS = {
    "amazon-2014-beauty": (198_502, 22_363, 12_101),
    "amazon-2014-digital-music": (64_706, 5541, 3568),
    "amazon-2014-musical-instruments": (10_261, 1429, 900),
    "amazon-2014-toys-and-games": (167_597, 19_412, 11_924),
    "amazon-2018-gift-cards": (2972, 458, 148),
    "amazon-2023-all-beauty": (2535, 253, 356),
}

for year, (address, citation, extra_categories) in EDITIONS.items():
    for category in f"{COMMON_CATEGORIES} {extra_categories}".split():
        name = f"amazon-{year}-{category.lower().replace('_', '-')}"
        download = Download(address.format(category))
        resolution = "millisecond" if year == 2023 else "day"
        register_dataset(
            Dataset(
                name,
                f"Amazon {year} reviews of {category.replace('_', ' ')}, timed to the {resolution}",
                licence="none stated; offered for research, with citation",
                citation=citation,
                download=download,
                events=(download.name,),
                settings={"rating_scale": "5"},
                counts=COUNTS.get(name, (None, None, None)),
            )
        )
