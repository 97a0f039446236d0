//! The `mantou` command.

fn main() {}
