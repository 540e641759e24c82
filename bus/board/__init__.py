"""Cards, columns, questions and threads, as people see and change them."""
