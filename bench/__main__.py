import atexit
import gc

from bench.cli.main import main

if __name__ == "__main__":
    # PyTorch and MLflow make a million lasting objects. Sweeping them again and again, and once
    # more on the way out, would add seconds to every command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    main()
