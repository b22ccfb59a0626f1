"""What the tests of refreshing share."""

import torch

from tidefeed.training.job import Job


def launch_here(_, folder, hear):
    torch.set_num_threads(1)  # more only stall on a busy machine
    Job(folder, hear).run()


def version_of(recommender, model="sasrec"):
    return recommender.stats()["models"].get(model)


def trust(recommender):
    seats = recommender.engine.memory.models.seats
    return {name: seat.weights.tolist() for name, seat in seats.items()}
