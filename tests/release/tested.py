"""The cases that the tests run: those that need few kernels beyond what the stored files do."""

import re

from release.cases import MAIN

PATTERNS = (
    "hash_integers/",
    "hash_text/(fmix64|xxh64|sklearn|spark-ml)/",
    "hash_seeded/xxh64|as_ids|unique|slot_table",
    "from_edges|from_csr|from_sparse|sample|loader",
    "aggregate/(small|bipartite)/(sum|mean|gcn)(/weights=.*)?$",
    "embedding_bag/(matrix|offsets|last-offset|table)/(sum|mean)",
    "embedding_bag_on_numpy/(sum|mean)",
    r"embedding_layer/\w+/(plain|padding|dense|fields)/",
    r"optimizer_steps/(\w+/store_grad=True|adagrad/store_grad=False)$",
    "graph_sage/(tensor|blocks)/update=mlp",
    "special|simt",
)
TESTED = {name: run for name, run in MAIN.items() if re.match("|".join(PATTERNS), name)}
