from lowbit_bench.cli import main

main()
