from sqlalchemy import Table

from innkeep.db.tables.columns import metadata, required

# What all servers of one installation share, such as the certificate authority.
installation = Table("installation", metadata, required("name", primary_key=True), required("value"))
