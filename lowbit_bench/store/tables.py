"""The tables. Any change here needs a migration in `alembic/versions`.

Names are prefixed, as Optuna and MLflow may share the database. Large columns come last, so that
SQLite reads a record without them.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

REVISION = "0001"  # the newest migration; knowing it spares readers the import of Alembic
VERSION_TABLE = "lowbit_schema_version"

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "uq": "%(table_name)s_%(column_0_N_name)s_uq",
        "ix": "%(table_name)s_%(column_0_name)s_ix",
    }
)

sweeps = Table(
    "lowbit_sweeps",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("dataset", Text, nullable=False),
    Column("data_fingerprint", Text, nullable=False),
    Column("trials", Integer, nullable=False),
    Column("val_samples", BigInteger),  # sizes the interval on accuracy
    Column("updated_at", DateTime(timezone=True), nullable=False),  # by any write to the sweep
    Column("fingerprint", JSON, nullable=False),
    Column("objectives", JSON, nullable=False),
    Column("constraints", JSON, nullable=False),
    Column("space", JSON, nullable=False),
    Column("targets", JSON, nullable=False),
    Column("classes", JSON, nullable=False),
)

runs = Table(
    "lowbit_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sweep_id", ForeignKey(sweeps.c.id), nullable=False),
    Column("started_at", DateTime(timezone=True), nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("file", Text),
    Column("versions", JSON, nullable=False),
    Column("hardware", JSON, nullable=False),
    Column("source", Text),
)

trials = Table(
    "lowbit_trials",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sweep_id", ForeignKey(sweeps.c.id), nullable=False),
    Column("run_id", ForeignKey(runs.c.id), nullable=False),
    Column("number", Integer, nullable=False),
    Column("parent", Integer),
    Column("baseline", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("seed", BigInteger, nullable=False),
    Column("trained_accuracy", Double),
    Column("macs", BigInteger),
    Column("bit_ops", BigInteger),
    Column("started_at", DateTime(timezone=True), nullable=False),
    Column("finished_at", DateTime(timezone=True)),
    Column("params", JSON, nullable=False),
    Column("distributions", JSON, nullable=False),
    Column("hardware", JSON),
    Column("notes", JSON),
    Column("layers", JSON),
    Column("curve", JSON),
    UniqueConstraint("sweep_id", "number"),
)

measurements = Table(
    "lowbit_measurements",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("trial_id", ForeignKey(trials.c.id), nullable=False, index=True),
    Column("latest", Boolean, nullable=False),  # of its trial, target, device and batch size
    Column("target", Text, nullable=False),
    Column("device", Text),
    Column("batch", Integer),
    Column("runtime", Text),
    Column("reason", Text),
    Column("emulated", Boolean, nullable=False),
    Column("estimated", Boolean, nullable=False),
    Column("provisional", Boolean, nullable=False),
    Column("disagrees", Boolean, nullable=False),
    Column("accuracy", Double),
    Column("test_accuracy", Double),
    Column("agreement", Double),
    Column("latency_s", Double),
    Column("latency_p90_s", Double),
    Column("latency_low_s", Double),
    Column("latency_high_s", Double),
    Column("size_bytes", BigInteger),
    Column("ram_bytes", BigInteger),
    Column("measured_at", DateTime(timezone=True), nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("extras", JSON, nullable=False),  # the columns that the target adds
    Column("details", JSON, nullable=False),
    Column("samples_s", JSON, nullable=False),
)

blobs = Table(
    "lowbit_blobs",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# Names a blob: a trial's "graph", "onnx", "weights" or "arrays", or a sweep's "val" or "test".
files = Table(
    "lowbit_files",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sweep_id", ForeignKey(sweeps.c.id), nullable=False),
    Column("trial", Integer),  # its number; NULL for a file of the whole sweep
    Column("name", Text, nullable=False),
    Column("sha256", ForeignKey(blobs.c.sha256), nullable=False, index=True),
    UniqueConstraint("sweep_id", "trial", "name"),
)
