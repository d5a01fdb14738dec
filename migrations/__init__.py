"""Alembic migrations. The wheel ships this folder as `app.migrations`."""
