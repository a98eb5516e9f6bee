"""Who wrote to whom, from the Stanford Network Analysis Project. The recipient is the item."""

from bench import Dataset, Download, register_dataset

register_dataset(
    Dataset(
        "collegemsg",
        "CollegeMsg: messages within a Californian university's network, with true time of day",
        licence="see the publisher",
        citation="Panzarasa, Opsahl and Carley 2009, Patterns and Dynamics of Users' Behavior",
        download=Download("https://snap.stanford.edu/data/CollegeMsg.txt.gz"),
        events=("CollegeMsg.txt.gz",),
        columns="user=1,item=2,time=3",
        settings={"timezone": "America/Los_Angeles"},  # presumed, since the publisher names none
        counts=(59_835, 1_350, 1_862),
    )
)
