"""Other libraries' models, run by `collaborative.py` in environments that have them.

usage: python collaborative_peers.py FOLDER NAME

It trains on FOLDER/known.npz, and writes to FOLDER/result.npz the top ten for that file's `tested`
users, any predicted ratings of its `asked` items, and the CPU seconds of training alone.
"""

import logging
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

WIDTH = 64


def timed(fit, *arguments):
    began = time.process_time()
    fit(*arguments)
    return {"seconds": time.process_time() - began}


def run_implicit(known, **settings):
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(WIDTH, num_threads=1, random_state=0, **settings)
    cells = csr_matrix((np.ones(len(known["users"]), "f4"), (known["users"], known["items"])))
    result = timed(model.fit, cells, False)
    return result | {"lists": model.recommend(known["tested"], cells[known["tested"]], 10)[0]}


def run_cornac(known, kind, **settings):
    import cornac

    if kind in ("VAECF", "MLP"):
        import torch

        torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()  # its lazy imports
    rows = zip(*(known[one].tolist() for one in ("users", "items", "ratings")), strict=True)
    data = cornac.data.Dataset.from_uir(list(rows), seed=0)
    model = getattr(cornac.models, kind)(verbose=False, seed=0, **settings)
    result, numbers, lists = timed(model.fit, data), np.array(list(data.iid_map)), []
    for user in map(data.uid_map.get, known["tested"]):
        scores = np.array(model.score(user), float).ravel()
        scores[data.csr_matrix[user].indices] = -np.inf
        lists.append(numbers[np.argsort(-scores, kind="stable")[:10]])
    if kind.endswith("KNN"):
        pairs = zip(known["tested"], known["asked"], strict=True)
        result["ratings"] = [
            float(model.rate(data.uid_map[user], data.iid_map[item]))
            if item in data.iid_map
            else data.global_mean
            for user, item in pairs
        ]
    return result | {"lists": lists}


def run_rectools(known, build):
    import pandas as pd
    from rectools.dataset import Dataset

    frame = pd.DataFrame({"user_id": known["users"], "item_id": known["items"], "weight": 1.0})
    model, features = build(), {}
    if build is dssm:  # it reads features alone, so the ids are given as features
        for side in ("user", "item"):
            ids = np.unique(known[f"{side}s"])
            features[f"{side}_features_df"] = pd.DataFrame(
                {"id": ids, "feature": "id", "value": ids}
            )
            features[f"cat_{side}_features"] = ["id"]
    data = Dataset.construct(frame.assign(datetime=frame.index), **features)
    result = timed(model.fit, data)
    lists = model.recommend(known["tested"], data, 10, filter_viewed=True)
    table = lists.pivot(index="user_id", columns="rank", values="item_id")
    return result | {"lists": table.reindex(known["tested"]).to_numpy(int)}


def lightfm():
    from lightfm import LightFM
    from rectools.models import LightFMWrapperModel

    return LightFMWrapperModel(LightFM(WIDTH, loss="warp", random_state=0), epochs=20)


def dssm():
    import torch
    from rectools.models import DSSMModel

    logging.disable(logging.INFO)
    torch.manual_seed(0)
    return DSSMModel(n_factors=WIDTH, batch_size=32, max_epochs=30, loggers=False)


PEARSON = {"k": 100, "similarity": "pearson", "mean_centered": True, "num_threads": 1}
VAE = {"k": WIDTH, "autoencoder_structure": [WIDTH], "beta": 0.2}
MLP = {"layers": (2 * WIDTH, WIDTH), "num_epochs": 5, "batch_size": 1024, "backend": "pytorch"}
PEERS = {
    "user-knn": partial(run_cornac, kind="UserKNN", **PEARSON),
    "item-knn": partial(run_cornac, kind="ItemKNN", **PEARSON),
    "ials": partial(run_implicit, regularization=30, alpha=4),
    "fm": partial(run_rectools, build=lightfm),
    "two-tower": partial(run_rectools, build=dssm),
    "early-fusion": partial(run_cornac, kind="MLP", lr=0.005, **MLP),
    "standard-vae": partial(run_cornac, kind="VAECF", likelihood="bern", **VAE),
    "mult-vae": partial(run_cornac, kind="VAECF", likelihood="mult", **VAE),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    np.savez(folder / "result.npz", **PEERS[sys.argv[2]](dict(np.load(folder / "known.npz"))))
