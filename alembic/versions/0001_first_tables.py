"""The first tables, and the flat view of the records."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

RECORDS = """
CREATE VIEW lowbit_records AS
SELECT s.name AS sweep, t.number AS trial, t.parent,
       CASE WHEN m.reason IS NULL THEN t.state ELSE 'infeasible' END AS state,
       COALESCE(m.reason, t.reason) AS reason,
       s.dataset, m.target, m.device, m.batch, m.runtime,
       COALESCE(m.emulated, FALSE) AS emulated,
       COALESCE(m.estimated, FALSE) AS estimated,
       COALESCE(m.provisional, FALSE) AS provisional,
       t.baseline, m.accuracy, m.test_accuracy, t.trained_accuracy,
       m.latency_s, m.latency_p90_s, m.size_bytes, t.finished_at,
       m.latency_low_s, m.latency_high_s, m.ram_bytes, t.macs, t.bit_ops, m.agreement,
       COALESCE(m.disagrees, FALSE) AS disagrees,
       s.val_samples, t.seed, t.started_at, t.params, m.metrics, m.extras
FROM lowbit_sweeps AS s
JOIN lowbit_trials AS t ON t.sweep_id = s.id
LEFT JOIN lowbit_measurements AS m ON m.trial_id = t.id AND m.latest
"""


def upgrade() -> None:
    op.create_table(
        "lowbit_blobs",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_table(
        "lowbit_sweeps",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.Column("data_fingerprint", sa.Text(), nullable=False),
        sa.Column("trials", sa.Integer(), nullable=False),
        sa.Column("val_samples", sa.BigInteger()),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("fingerprint", sa.JSON(), nullable=False),
        sa.Column("objectives", sa.JSON(), nullable=False),
        sa.Column("constraints", sa.JSON(), nullable=False),
        sa.Column("space", sa.JSON(), nullable=False),
        sa.Column("targets", sa.JSON(), nullable=False),
        sa.Column("classes", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "lowbit_files",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=False),
        sa.Column("trial", sa.Integer()),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["sha256"], ["lowbit_blobs.sha256"]),
        sa.ForeignKeyConstraint(["sweep_id"], ["lowbit_sweeps.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("sweep_id", "trial", "name"),
    )
    op.create_index("lowbit_files_sha256_ix", "lowbit_files", ["sha256"])
    op.create_table(
        "lowbit_runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("file", sa.Text()),
        sa.Column("versions", sa.JSON(), nullable=False),
        sa.Column("hardware", sa.JSON(), nullable=False),
        sa.Column("source", sa.Text()),
        sa.ForeignKeyConstraint(["sweep_id"], ["lowbit_sweeps.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "lowbit_trials",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("parent", sa.Integer()),
        sa.Column("baseline", sa.Boolean(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("trained_accuracy", sa.Double()),
        sa.Column("macs", sa.BigInteger()),
        sa.Column("bit_ops", sa.BigInteger()),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("distributions", sa.JSON(), nullable=False),
        sa.Column("hardware", sa.JSON()),
        sa.Column("notes", sa.JSON()),
        sa.Column("layers", sa.JSON()),
        sa.Column("curve", sa.JSON()),
        sa.ForeignKeyConstraint(["run_id"], ["lowbit_runs.id"]),
        sa.ForeignKeyConstraint(["sweep_id"], ["lowbit_sweeps.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("sweep_id", "number"),
    )
    op.create_table(
        "lowbit_measurements",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("trial_id", sa.Integer(), nullable=False),
        sa.Column("latest", sa.Boolean(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("device", sa.Text()),
        sa.Column("batch", sa.Integer()),
        sa.Column("runtime", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("emulated", sa.Boolean(), nullable=False),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("provisional", sa.Boolean(), nullable=False),
        sa.Column("disagrees", sa.Boolean(), nullable=False),
        sa.Column("accuracy", sa.Double()),
        sa.Column("test_accuracy", sa.Double()),
        sa.Column("agreement", sa.Double()),
        sa.Column("latency_s", sa.Double()),
        sa.Column("latency_p90_s", sa.Double()),
        sa.Column("latency_low_s", sa.Double()),
        sa.Column("latency_high_s", sa.Double()),
        sa.Column("size_bytes", sa.BigInteger()),
        sa.Column("ram_bytes", sa.BigInteger()),
        sa.Column("measured_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("metrics", sa.JSON(), nullable=False),
        sa.Column("extras", sa.JSON(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("samples_s", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["trial_id"], ["lowbit_trials.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("lowbit_measurements_trial_id_ix", "lowbit_measurements", ["trial_id"])
    op.execute(RECORDS)
