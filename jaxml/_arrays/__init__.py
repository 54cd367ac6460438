"""Array primitives with no knowledge of trees. All per-platform code lives here."""
