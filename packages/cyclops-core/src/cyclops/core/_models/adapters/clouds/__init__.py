"""Signing in to AWS, Google Cloud and Microsoft Entra, with the vendors' own libraries."""
