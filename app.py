"""Start the app. A Space runs this file, and so can you."""

from demo.space import main

main()
