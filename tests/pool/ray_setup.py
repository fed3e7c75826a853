"""What the workers of a Ray pool run before they serve."""

import numpy as np
import ray

import baracuda_actor as ba
from baracuda_actor import ops


def node_number(node_id):
    return int(node_id[:15], 16)


async def setup(gpu: ba.Service):
    node = await gpu.upload(np.array([node_number(ray.get_runtime_context().get_node_id())]))
    await gpu.deploy("node", gpu.pipeline(lambda x: ops.add(node, x)), np.zeros(1, np.int64))


async def failing(gpu):
    raise RuntimeError("no model here")
