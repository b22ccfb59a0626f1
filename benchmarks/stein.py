"""The CPU time of the Stein path loss and its gradient: the full form beside the proxy form."""

import time

import torch
from torch.nn.functional import normalize

from tidefeed.models.trained.options import SteinOptions
from tidefeed.models.trained.stein import PARTICLES
from tidefeed.models.trained.stein_path import path_loss, proxy_path_loss


def seconds(loss_of, repeats=30):
    cold, warm = normalize(torch.randn(2, PARTICLES, SteinOptions().width), dim=2)
    spent = []
    for _ in range(repeats):
        began = time.process_time()
        loss_of(cold.clone().requires_grad_(), warm).backward()
        spent.append(time.process_time() - began)
    return sorted(spent)[repeats // 2]


if __name__ == "__main__":
    torch.set_num_threads(1)
    full, proxy = seconds(path_loss), seconds(proxy_path_loss)
    print(f"full {full * 1e3:.2f} ms, proxy {proxy * 1e3:.2f} ms: {full / proxy:.1f} times")
