"""The flags that commands share, and the functions that read them."""
