"""The known-failures file: its entries, its recorded passes, and how it is written."""
