"""The table of embeddings, which are stored at length 1 so that a product of two is their cosine.

On PostgreSQL they are plain arrays, which pgvector can index. So the extension can be installed or
dropped at any time. The table has every passage's embedding, and on PostgreSQL every fact's too.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cyclops.core import ConfigurationError
from cyclops.memory._database.driver import Sql

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Matrix = NDArray[np.float32]

# Each collection's passages have a range of this many seqs. The first range is the graph's.
RANGE_SIZE = 2**36
GRAPH_SEQS = range(RANGE_SIZE)
_BATCH = 200


def within(seqs: range, column: str = "seq") -> str:
    """A condition for the range. Its numbers are literal, so PostgreSQL can use a partial index."""
    return f"{column} >= {seqs.start} AND {column} < {seqs.stop}"


def normalized(vectors: Any) -> "Matrix":
    import numpy as np  # A program that only saves sessions should not wait for this.

    exact = np.asarray(vectors, np.float64)
    lengths = np.linalg.norm(exact, axis=-1, keepdims=True)
    unit: Matrix = (exact / np.where(lengths, lengths, 1)).astype(np.float32)
    return unit


def checked_query(embedding: Sequence[float], dimensions: int) -> "Matrix":
    import numpy as np

    query = np.asarray(embedding, np.float32)
    if query.ndim != 1:
        raise ConfigurationError(f"embedding= takes one vector, not the shape {query.shape}.")
    if query.size != dimensions:
        raise ConfigurationError(
            f"The query has {query.size} dimensions, but the stored facts have "
            f"{dimensions}. Search with the embedder that made them."
        )
    if not np.isfinite(query).all():
        raise ConfigurationError("The query's embedding has a value that is not finite.")
    return normalized(query)


def put_vectors(sql: Sql, seqs: Sequence[int], unit_vectors: "Matrix") -> None:
    is_array = sql.engine == "postgresql"
    row = "(?, ?, CAST(? AS REAL[]))" if is_array else "(?, ?, ?)"
    for start in range(0, len(seqs), _BATCH):
        values: list[Any] = []
        batch = slice(start, start + _BATCH)
        for seq, vector in zip(seqs[batch], unit_vectors[batch], strict=True):
            values += [seq, len(vector), as_array(vector) if is_array else vector.tobytes()]
        # An unchanged row is left alone, because writing it would add it to the index again.
        sql(
            f"INSERT INTO cyclops_vectors VALUES {', '.join([row] * (len(values) // 3))} "
            "ON CONFLICT (seq) DO UPDATE SET dimensions = excluded.dimensions, "
            "embedding = excluded.embedding WHERE cyclops_vectors.embedding <> excluded.embedding",
            *values,
        )


def as_array(vector: "Matrix") -> str:
    """The vector as a PostgreSQL array. Nine digits give back each 32-bit float exactly."""
    return "{" + ",".join(["%.9g"] * len(vector)) % tuple(vector.tolist()) + "}"


def read_vectors(sql: Sql, seqs: range, dimensions: int) -> tuple[list[int], "Matrix"]:
    import numpy as np

    found: list[int] = []
    parts = [np.empty((0, dimensions), np.float32)]
    page = "SELECT seq, embedding FROM cyclops_vectors WHERE dimensions = ? AND {} ORDER BY seq"
    while rows := sql.rows(f"{page.format(within(seqs))} LIMIT {_BATCH * 10}", dimensions):
        found += [seq for seq, _ in rows]
        vectors = [vector for _, vector in rows]
        if sql.engine == "sqlite":
            parts.append(np.frombuffer(b"".join(vectors), np.float32).reshape(-1, dimensions))
        else:
            parts.append(np.array(vectors, np.float32))
        seqs = range(found[-1] + 1, seqs.stop)
    return found, np.concatenate(parts)
