"""The operations that are written as array arithmetic."""
