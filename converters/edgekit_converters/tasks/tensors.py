"""The task ``tensors``, whose outputs have no meaning beyond their values."""

from edgekit_converters.tasks import GraphTask

TASK = GraphTask()
