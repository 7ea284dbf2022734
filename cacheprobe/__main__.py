from cacheprobe.cli import main

main()
