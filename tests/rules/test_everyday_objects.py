"""Everyday objects of other libraries: the real pickler's verdict, and one finding at the object itself."""

import io
import pickle
import sys
import threading

import pytest

from ipython_pickleviz import PickleCheckError, check, watch

OBJECTS = [
    ("pandas", 'pandas.DataFrame({"a": [1]}).style', "library-code"),
    ("pandas", 'pandas.DataFrame({"a": [1]}).groupby("a")', None),
    ("pandas", 'pandas.read_csv(io.StringIO("a"), chunksize=1)', "open-handle"),
    ("pandas", 'pandas.DataFrame({"a": [1]}).iterrows()', "generator"),
    ("pandas", 'next(pandas.DataFrame({"a": [1]}).itertuples())', "dynamic-class"),
    ("numpy", "numpy.nditer(numpy.ones(2))", "generator"),
    ("numpy", "numpy.frompyfunc(abs, 1, 1)", "unknown"),
    ("numpy", "numpy.random.default_rng()", None),
    ("pyarrow", 'pyarrow.table({"a": [1]}).to_reader()', "open-handle"),
    ("pyarrow", 'pyarrow.table({"a": [1]})', None),
    ("jinja2", 'jinja2.Template("{{a}}")', "library-code"),
    ("jinja2", "jinja2.Environment()", None),
    ("requests", "requests.Session()", None),
    ("urllib3", "urllib3.PoolManager()", "network-client"),
    ("sqlalchemy", 'sqlalchemy.create_engine("sqlite://")', "network-client"),
    ("boto3", "boto3.Session()", "network-client"),
    ("boto3", 'boto3.client("s3", "us-east-1", aws_access_key_id="a", aws_secret_access_key="b")', "network-client"),
    ("openai", 'openai.OpenAI(api_key="k")', "network-client"),
    ("rich.console", "rich.console.Console()", "concurrency"),
    ("tqdm", "tqdm.tqdm(range(3), file=io.StringIO())", "open-handle"),
    ("loguru", "loguru.logger", "open-handle"),
    ("omegaconf", 'omegaconf.OmegaConf.create({"a": 1})', None),
    ("sympy", 'sympy.lambdify("a", "a + 1")', "library-code"),
    ("jsonschema", "jsonschema.Draft7Validator({})", "library-code"),
    ("filelock", 'filelock.FileLock("a.lock")', "concurrency"),
    ("psutil", "psutil.Process()", "concurrency"),
    ("yaml", 'yaml.SafeLoader("a: 1")', None),
    ("regex", 'regex.match("a", "a")', "unknown"),
    ("PIL.Image", 'PIL.Image.new("L", (2, 2))', None),
    ("argparse", "argparse.ArgumentParser()", "unknown"),
    ("hashlib", "hashlib.md5()", "unknown"),
    ("xxhash", "xxhash.xxh64()", "unknown"),
    ("asyncio", "asyncio.new_event_loop()", "concurrency"),
    ("tempfile", "tempfile.NamedTemporaryFile()", "open-handle"),
    ("weakref", "weakref.WeakValueDictionary()", "unknown"),
    ("zlib", "zlib.compressobj()", "unknown"),
    ("zmq", "zmq.Context()", "network-client"),
    ("torch", "torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(1, 1))", "parametrized-model"),
    ("tokenizers", "tokenizers.pre_tokenizers.PreTokenizer.custom(object())", "tokenizer"),
    ("google.protobuf.struct_pb2", "google.protobuf.struct_pb2.ListValue().values", "unknown"),
    ("google.protobuf.descriptor_pb2", "google.protobuf.descriptor_pb2.FieldDescriptorProto.Type", "unknown"),
]


@pytest.mark.parametrize(("module", "source", "rule"), OBJECTS, ids=[source[:40] for _, source, _ in OBJECTS])
def test_it_gets_the_picklers_verdict_and_one_finding(module, source, rule):
    pytest.importorskip(module)
    package = module.partition(".")[0]
    thing = eval(source, {"io": io, package: sys.modules[package]})
    report = check(thing, "pickle")
    try:
        pickle.loads(pickle.dumps(thing))
    except Exception:
        assert [(finding.rule, finding.path) for finding in report.findings] == [(rule, "thing")]
    else:
        assert (rule, report.findings) == (None, [])
    assert not [item for item in report.unchecked if item.limit]


def test_a_loader_that_accelerate_has_wrapped_is_reported_once():
    accelerate, data = pytest.importorskip("accelerate"), pytest.importorskip("torch.utils.data")

    def train():
        loader = data.DataLoader([threading.Lock()], num_workers=1, multiprocessing_context="spawn")
        list(accelerate.Accelerator(cpu=True).prepare(loader))

    with pytest.raises(PickleCheckError) as stop, watch(quiet=True):
        train()
    assert (len(stop.value.report.findings), len(stop.value.report.crossings)) == (1, 1)
