/* Loading adapters, and giving them to a context. */
