import subprocess


def run(*command, status=0, **options):
    """Returns all that the command printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          timeout=1000, **options)
    assert done.returncode == status, f"{command}:\n{done.stdout[-6000:]}"
    return done.stdout
