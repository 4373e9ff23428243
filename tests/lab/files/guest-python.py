# Prints "SOURCE PATH" for each file that python3 needs in order to import these modules.
import encodings.ascii, os, resource, select, socket, struct, sys, time

files = {"/usr/bin/python3": "/usr/bin/python3"}
for module in list(sys.modules.values()):
    path = getattr(module, "__file__", None) or ""
    if path.endswith(".so"):
        files[path] = path
    elif getattr(module, "__cached__", None):  # the others are built in
        files[path + "c"] = module.__cached__
files[os.__file__] = os.__file__  # by which python3 finds its library
for word in os.popen("ldd /usr/bin/python3").read().split():
    if word.startswith("/"):
        files[word] = word
for path, source in files.items():
    print(os.path.realpath(source), path)
