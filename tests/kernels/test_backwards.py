"""The table's samples reach only forward kernels. These ops have others for their backwards."""

from baracuda_actor.pipelines.lowering import plan_of
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import source_of
from tests.gradients.samples import chosen
from tests.gradients.test_rules import graph_of
from tests.kernels.test_compile import assert_compiles, skeleton_of

NAMES = ("ctc_loss", "multilabel_margin_loss", "roi_align", "roi_pool")
NAMES += ("adaptive_avg_pool2d", "adaptive_max_pool2d", "interpolate", "grid_sample")


def test_their_kernels_compile():
    nodes = (node for name in NAMES for sample in chosen(name) for node in graph_of(sample).nodes)
    kernels = sorted({kernel for node in nodes for kernel in plan_of(node).kernels()})
    Compiler("sm_90").check(source_of(kernels))
    each = {skeleton_of(one): one for one in kernels}
    names = ("ctc::Chain", "ctc::Collect", "margins::Slopes", "regions::EachBin")
    names += ("pooling::Pool", "grids::Points")
    assert_compiles("sm_80", [each[name] for name in names])
