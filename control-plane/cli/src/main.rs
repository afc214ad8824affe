fn main() -> std::process::ExitCode {
    arrakis::main()
}
