from benchmarks.publish.page import main

main()
