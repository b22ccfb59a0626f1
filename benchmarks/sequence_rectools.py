"""RecTools' SASRec, run by `sequence.py` in an environment that has `rectools[torch]`.

usage: python sequence_rectools.py FOLDER CPU_SECONDS

It trains on FOLDER/known.npz. After each epoch it writes the top ten for that file's `tested`
users, and the CPU seconds spent on training so far, to FOLDER/epoch-N.npz.
"""

import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

# Tidefeed's size and context, with RecTools' default loss: the full softmax.
SETTINGS = {
    "n_factors": 64,
    "n_blocks": 2,
    "n_heads": 2,
    "session_max_len": 16,
    "batch_size": 32,  # on a CPU, an epoch takes half as long as with 64
    "lr": 0.002,
    "dropout_rate": 0.3,
}


def trainer():
    mixed = torch.cuda.is_available() or torch.cpu.get_capabilities().get("avx512_bf16")
    return Trainer(
        precision="bf16-mixed" if mixed else "32-true",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def top_ten(model, dataset, users):
    lists = model.recommend(users, dataset, 10, filter_viewed=True, on_unsupported_targets="ignore")
    table = lists.pivot(index="user_id", columns="rank", values="item_id")
    return table.reindex(users).fillna(0).to_numpy(int)


def main(folder, most_seconds):
    seed_everything(0, verbose=False)
    known = np.load(folder / "known.npz")
    frame = pd.DataFrame({"user_id": known["users"], "item_id": known["items"], "weight": 1.0})
    dataset = Dataset.construct(frame.assign(datetime=frame.index))
    model, seconds = SASRecModel(**SETTINGS, get_trainer_func=trainer), 0.0
    for epoch in count(1):
        began = time.process_time()
        model.fit_partial(dataset, 1, 1)
        seconds += time.process_time() - began
        lists = top_ten(model, dataset, known["tested"])
        np.savez(folder / f"epoch-{epoch:03}.npz", lists=lists, seconds=seconds)
        if seconds * (epoch + 1) / epoch > most_seconds:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
