"""Synthesis of related tables: each table is drawn given its parents and earlier siblings."""
