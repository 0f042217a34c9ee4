from sqlalchemy import Table

from innkeep.db.tables.columns import belongs_to, metadata, required

# What the shared upstream account holds for each subject.
upstream_ids = Table(
    "upstream_ids",
    metadata,
    belongs_to("subject_id", "subjects.id", primary_key=True),
    required("id", primary_key=True),
)
