"""The service's own tests, in which `ba.Service` now gives a session of a pool.

Every test of a module is taken, but for those that are named here with a reason.
"""

import contextlib
import gc

import pytest

import baracuda_actor as ba
from baracuda_protocol.wire.messages import Measure
from tests.extending import test_kernels
from tests.gradients import test_backward, test_functions
from tests.gradients.test_functions import differentiate  # noqa: F401 - a fixture
from tests.interop import test_dlpack
from tests.latch import Latch
from tests.ops import (
    test_caches,
    test_deferred,
    test_device_index,
    test_joins,
    test_samples,
    test_tensor,
)
from tests.ops.table import OPS
from tests.pipelines import (
    test_batched,
    test_draws,
    test_explaining,
    test_map,
    test_random_pipelines,
    test_running,
    test_saving,
    test_state,
    test_tracing,
)
from tests.pipelines import test_samples as test_pipeline_samples
from tests.pipelines.test_explaining import step  # noqa: F401 - a fixture
from tests.pipelines.test_saving import path  # noqa: F401 - a fixture
from tests.runtime import (
    test_deadlines,
    test_failures,
    test_mailboxes,
    test_ordering,
    test_transfers,
)
from tests.runtime.conftest import serve  # noqa: F401 - a fixture
from tests.runtime.test_deadlines import warm  # noqa: F401 - a fixture

FUNCTIONS = "a Python function never crosses to a worker"
INSIDE = "it reads the service's private parts"
LOG = "it reads the log of the service's process"
NO_SERVICE = "it uses no service, or starts its own process"
CREDITS = "a session has one count of credits, not a mailbox for each actor"
COPIES = "another library's array is copied, not shared"
PLANS = "the worker plans, so it is the result that raises"


@pytest.fixture(autouse=True)
def sessions_for_services(monkeypatch, hosted_pools, device):
    def start(asked, settings=None):
        return hosted_pools.get(settings).session() if asked == device else service(asked, settings)

    def open_once_the_worker_has_heard(latch):
        with contextlib.suppress(ba.ServiceClosedError):
            latch.result.owner.line.ask_aside(Measure(files=1), 10)
        open_at_once(latch)

    service, open_at_once = ba.Service, Latch.open
    monkeypatch.setattr(Latch, "open", open_once_the_worker_has_heard)
    monkeypatch.setattr(ba, "Service", start)


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Many of these tests collect garbage, and need not go through all that was imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def completion():
    """How a worker hears from its device is nothing to a session."""
    return "callback"


def taken_from(module, **left_out):
    tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
    assert left_out.keys() <= tests.keys()
    return type("Taken", (), {n: staticmethod(x) for n, x in tests.items() if n not in left_out})


def of_each_op(wanted):
    """The last sample of each op that is wanted."""
    found = ((op, [*filter(wanted, op.samples())]) for op in OPS.values())
    rows = [pytest.param(op, some[-1], id=str(some[-1])) for op, some in found if some]
    return pytest.mark.parametrize(("op", "sample"), rows)


@of_each_op(lambda sample: not sample.error)
async def test_an_op_matches_pytorch(gpu, op, sample):
    await test_samples.test_matches_pytorch(gpu, op, sample)


@of_each_op(lambda sample: sample.error)
async def test_a_bad_request_raises_with_its_cause(gpu, op, sample):
    await test_samples.test_bad_request_raises_with_its_cause(gpu, op, sample)


@pytest.mark.parametrize("batch", range(2))
async def test_a_random_pipeline_equals_its_ops(gpu, device, batch):
    await test_random_pipelines.test_a_pipeline_equals_its_ops_run_one_by_one(gpu, device, batch)


TestTensor = taken_from(test_tensor)
TestDeferred = taken_from(test_deferred)
TestJoins = taken_from(test_joins)
TestCaches = taken_from(test_caches)
TestDeviceIndex = taken_from(
    test_device_index, test_an_integer_start_is_checked_anew_but_not_planned_anew=INSIDE
)
TestFailures = taken_from(
    test_failures,
    test_a_result_that_is_never_awaited_is_logged_once=LOG,
    test_each_error_is_also_the_builtin_that_callers_catch=NO_SERVICE,
    test_a_device_fault_settles_every_future=NO_SERVICE,
    test_each_awaiter_gets_its_own_copy_of_any_exception=NO_SERVICE,
)
TestDeadlines = taken_from(
    test_deadlines,
    test_a_distant_deadline_is_forgotten_once_its_requests_are_done=INSIDE,
    test_a_deadline_covers_waiting_for_room_and_for_transfers="it counts on a download's lane",
)
TestOrdering = taken_from(
    test_ordering, test_work_follows_its_data_unless_it_needs_a_library=INSIDE
)
TestMailboxes = taken_from(test_mailboxes, test_submit_raises_and_send_waits_in_order=CREDITS)
TestTransfers = taken_from(
    test_transfers,
    test_pieces_cover_an_array_in_row_major_order=NO_SERVICE,
    test_a_closed_service_keeps_no_copying_threads_or_buffers=INSIDE,
)
TestKernels = taken_from(
    test_kernels,
    test_an_expression_computes_halves_in_float32=FUNCTIONS,
    test_an_expression_need_not_use_every_operand=FUNCTIONS,
    test_a_bad_cpu_function_fails_alone=FUNCTIONS,
    test_a_result_cannot_have_the_layout_of_a_view=PLANS,
    test_a_message_with_no_plan_or_twin_says_so=PLANS,
    test_a_bad_kernel_is_refused_when_it_is_defined=NO_SERVICE,
    test_bad_operand_names_are_refused=NO_SERVICE,
)
TestDlpack = taken_from(
    test_dlpack,
    test_every_dtype_goes_both_ways_without_a_copy=COPIES,
    test_a_broadcast_array_is_imported_as_it_is=COPIES,
    test_each_side_sees_the_writes_of_the_other=COPIES,
    test_what_cannot_be_shared_is_refused=COPIES,
    test_an_import_lives_for_its_queued_work_and_no_longer=COPIES,
    test_memory_returns_when_the_consumer_lets_go=COPIES,
    test_a_process_exits_cleanly_with_memory_still_shared=NO_SERVICE,
    test_a_process_exits_cleanly_while_pytorch_s_tensors_are_being_released=NO_SERVICE,
)
TestTracing = taken_from(test_tracing)
TestState = taken_from(test_state, test_a_read_only_array_is_not_written=COPIES)
TestRunning = taken_from(
    test_running,
    test_a_full_mailbox_refuses_the_whole_call=CREDITS,
    test_closing_finishes_pending_calls_and_refuses_later_ones="closed, it has no worker to ask",
    test_capture_works_while_other_actors_and_pytorch_allocate_and_copy="PyTorch is elsewhere",
)
TestDraws = taken_from(test_draws, test_the_count_crosses_a_python_function=FUNCTIONS)
TestExplaining = taken_from(test_explaining, test_edges_cross_stages=FUNCTIONS)
TestSaving = taken_from(
    test_saving, test_what_cannot_be_saved_is_named_and_nothing_is_written=FUNCTIONS
)
TestMap = taken_from(test_map, test_a_pipeline_of_several_commands_waits_for_room=FUNCTIONS)
TestBatched = taken_from(
    test_batched,
    test_beside_a_batch_in_flight_the_next_leaves_when_full_or_when_that_ends=INSIDE,
    test_beside_a_batch_in_flight_the_next_leaves_after_the_delay=INSIDE,
)
TestPipelineSamples = taken_from(test_pipeline_samples)
TestGradients = taken_from(test_functions)
TestBackward = taken_from(test_backward)
