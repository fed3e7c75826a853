"""Plans how the ops of one graph hear of each other's bad data, and tell the host."""

from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.status import Report
from kernels_cuda.calls import Call, Launch, Pointer, Word
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder, Plan, planner


@planner.register
def _report(request: Report, builder: Builder) -> None:
    words = builder.tensor(request.words)
    parameters: list[Word] = [words.pointer, words.layout.size, builder.status()]
    builder.launch(["status.cuh"], "Report", parameters, blocks=1, threads=32)


def guarded(plan: Plan, words: Pointer, count: int) -> Plan:
    """The same plan, but its kernels do nothing if any of these status words is set."""

    def guard(call: Call) -> Launch:
        if not isinstance(call, Launch):
            raise InvalidRequestError("in a pipeline, this write cannot follow an op that may fail")
        kernel = call.kernel._replace(
            headers=(*call.kernel.headers, "status.cuh"),
            struct=template("Guarded", call.kernel.struct),
            words=call.kernel.words + 2,
        )
        return call._replace(kernel=kernel, words=(words, count, *call.words))

    return plan._replace(calls=tuple(map(guard, plan.calls)))
