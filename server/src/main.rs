//! The `mantou` command.

fn main() -> std::process::ExitCode {
    mantou::cli::main()
}
