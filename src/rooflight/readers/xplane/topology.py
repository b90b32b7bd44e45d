"""The buffers that each execution of an instruction read and wrote."""

import polars as pl

from rooflight.core.tensor import Tensor
from rooflight.core.topology import NODES, OPERANDS, OUTPUTS, OperandKind, Topology
from rooflight.core.trace import Schema, table
from rooflight.readers.xplane.catalog import Catalog

_ACCESSES: Schema = {
    "signature": pl.Int32,
    "buffer": pl.Int64,
    "tensor": pl.Int32,
    "name": pl.String,
    "kind": pl.String,
    "crosses": pl.Boolean,  # the program's border: an argument, or a result
}
_BETWEEN_PROGRAMS = (
    "The profile does not say which array passes from one jitted function to another. Such an "
    "edge is inferred from the type and shape, where the earlier function gives only one like it."
)


class Accesses:
    """A line for each buffer that an instruction reads, and for each that it writes."""

    def __init__(self, catalog: Catalog) -> None:
        tensors: dict[Tensor, int] = {}
        reads, writes = [], []
        wanted = catalog.instructions.select("program", "hlo_op", "signature")
        for program, name, signature in wanted.iter_rows():
            buffers = catalog.buffers[program]
            for buffer, tensor in buffers.reads(name):
                number = tensors.setdefault(Tensor(tensor.shape, tensor.dtype), len(tensors))
                given = buffers.given.get(buffer)
                label, kind = (given.name, given.kind.value) if given else (None, None)
                reads.append((signature, buffer, number, label, kind, kind == OperandKind.INPUT))
            for buffer, tensor in buffers.writes(name):
                number = tensors.setdefault(Tensor(tensor.shape, tensor.dtype), len(tensors))
                writes.append((signature, buffer, number, name, None, buffer in buffers.results))
        self.tensors = list(tensors)
        self.reads, self.writes = (
            pl.DataFrame(lines, schema=_ACCESSES, orient="row") for lines in (reads, writes)
        )

    def of_nodes(self, nodes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The reads and the writes of lines with `signature` and `run`. Buffers are per run."""
        own = nodes.select("signature", "run", node=pl.int_range(pl.len()))
        storage = pl.col("run").cast(pl.Int64) * 2**32 + pl.col("buffer")
        reads, writes = (
            own.join(lines, on="signature", maintain_order="left_right").with_columns(
                storage=storage
            )
            for lines in (self.reads, self.writes)
        )
        return reads, writes


def stream_crossings(
    accesses: Accesses, executions: pl.DataFrame, launches: pl.DataFrame
) -> pl.DataFrame:
    """Pairs of launches on different streams, where the `reader` needs the `writer`'s result."""
    own = launches.with_row_index("launch").drop_nulls("execution").sort("start_ns")
    if own.select(pl.struct("run", "stream").n_unique() == pl.col("run").n_unique()).item():
        return pl.DataFrame(schema={"writer": pl.Int64, "reader": pl.Int64})
    ends = own.group_by("execution").agg(
        pl.col("stream").first(), first=pl.col("launch").first(), last=pl.col("launch").last()
    )
    ends = ends.sort("execution")
    reads, writes = accesses.of_nodes(executions)
    pairs = reads.select("storage", "node").join_asof(
        writes.select("storage", source="node"),
        left_on="node",
        right_on="source",
        by="storage",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    pairs = pairs.drop_nulls()
    writers, readers = ends[pairs["source"]], ends[pairs["node"]]
    found = pl.DataFrame({"writer": writers["last"], "reader": readers["first"]})
    return found.filter(writers["stream"] != readers["stream"]).cast(pl.Int64)


def build_topology(accesses: Accesses, executions: pl.DataFrame) -> Topology:
    """`executions` has `op` and `step`. An evaluation is one step on one device."""
    nodes = executions.sort("step", "device", "start_ns", "op").with_columns(
        invocation=pl.int_range(pl.len()),
        name="op_name",
        evaluation=pl.struct("step", "device").rle_id(),
    )
    reads, writes = accesses.of_nodes(nodes)
    reads = _across_programs(reads, writes, nodes["evaluation"])
    reads = reads.with_columns(unresolved=pl.col("kind").is_null())
    return Topology(
        nodes=table(NODES, nodes),
        operands=table(OPERANDS, reads),
        outputs=table(OUTPUTS, writes),
        tensors=accesses.tensors,
        lasting_ids=False,
        rows_are_tokens=False,
        caveats=(_BETWEEN_PROGRAMS,) if reads["inferred"].any() else (),
    )


def _across_programs(
    reads: pl.DataFrame, writes: pl.DataFrame, evaluation: pl.Series
) -> pl.DataFrame:
    """Take an argument for the latest result like it. Of two alike, that is the first."""
    results = writes.filter("crosses").filter(
        pl.col("buffer").n_unique().over("run", "tensor") == 1
    )
    results = results.select("tensor", maker="run", made="node", passed="storage")
    reads = reads.with_columns(evaluation=evaluation.gather(reads["node"]))
    first = pl.col("buffer") == pl.col("buffer").first().over("run", "tensor", "crosses")
    found = reads.join_asof(
        results.with_columns(evaluation=evaluation.gather(results["made"])),
        left_on="node",
        right_on="made",
        by=["evaluation", "tensor"],
        allow_exact_matches=False,
        check_sortedness=False,
    )
    # A loop's state begins as an argument too, but has its own writers.
    unwritten = ~pl.col("storage").is_in(writes["storage"].implode())
    passes = pl.col("crosses") & first & unwritten & (pl.col("maker") != pl.col("run"))
    found = found.with_columns(inferred=passes.fill_null(value=False))
    return found.with_columns(storage=pl.when("inferred").then("passed").otherwise("storage"))
