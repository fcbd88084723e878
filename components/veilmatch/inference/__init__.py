"""Template extraction, verification, enrollment and identification."""
