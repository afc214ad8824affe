//! Small servers that link the library.
