"""Asks LiteRT's real plug-in for Intel's NPU. TFEMU_OPENVINO_LIBS names `libs` in OpenVINO's wheel.

The NPU's own compiler is not in that wheel, so only a failure before a device's compiler counts. A model of
several partitions is compiled for OpenVINO's CPU device, so that the plug-in goes on to convert them all.
"""

import os
import re
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from tests.delegate.targets.probe import side_by_side
from tfemu.analysis.confirmation import values
from tfemu.analysis.confirmation.answer import Answer
from tfemu.analysis.confirmation.vela import with_unique_names
from tfemu.delegate.placement import assess
from tfemu.parsers.calls import called_subgraphs
from tfemu.parsers.writer import write_model

LIBS = os.environ.get("TFEMU_OPENVINO_LIBS")
_BATCH = 48


def run_tool(command, content, device="npu"):
    """Return the tool's output file, or None if it fails, and its log."""
    litert = Path(find_spec("ai_edge_litert").origin).parent
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in.tflite"), Path(folder, "out.tflite")
        source.write_bytes(content)
        arguments = [
            litert / "tools/apply_plugin_main",
            f"--cmd={command}",
            f"--model={source}",
            f"--o={result}",
            f"--libs={litert}/vendors/intel_openvino/compiler",
            "--soc_manufacturer=IntelOpenVINO",
            "--soc_model=LNL",
            f"--intel_openvino_graph_backends={device}",
            "--intel_openvino_enable_weight_sharing=false",
        ]
        if device == "cpu":
            arguments.append("--intel_openvino_configs_map=INFERENCE_PRECISION_HINT=f32")
        done = subprocess.run(arguments, env=os.environ | {"LD_LIBRARY_PATH": LIBS}, capture_output=True)
        return None if done.returncode else result.read_bytes(), done.stderr.decode(errors="replace")


def _cause(log):
    """Return the first error that is fatal, on one line."""
    lines = [line for line in log[log.find("Load Model") :].splitlines() if "decoder.cc" not in line]
    first = next((at for at, line in enumerate(lines) if re.match("ERROR|.*not supported: ", line)), None)
    return "it crashes" if first is None else " ".join(lines[first : first + 4])[:400]


def _left_on_cpu(model, content, partition_count):
    """Join the tool's output to the model by the names of tensors, which it keeps.

    The partitions are its last subgraphs. Our reader refuses the file, as their composites have lost their
    bodies. A composite that the tool inlines counts as left if any of its body is.
    """
    result = schema.ModelT.InitFromPackedBuf(content)
    kept = {
        tuple(graph.tensors[at].name.decode() for at in _ends(each))
        for graph in result.subgraphs[: len(result.subgraphs) - partition_count]
        for each in graph.operators or ()
        if result.operatorCodes[each.opcodeIndex].customCode != b"DISPATCH_OP"
    }

    def is_left(graph, operator):
        if tuple(graph.tensors[at].name for at in _ends(operator)) in kept:
            return True
        bodies = called_subgraphs(operator) if operator.code == "STABLEHLO_COMPOSITE" else ()
        return any(
            is_left(model.subgraphs[at], each) for at in bodies for each in model.subgraphs[at].operators
        )

    return tuple(
        (number, index)
        for number, graph in enumerate(model.subgraphs)
        for index, operator in enumerate(graph.operators)
        if is_left(graph, operator)
    )


def _ends(operator):
    """Return the tensors that tell an operator from others: its outputs, or else its first input twice."""
    outputs, inputs = (() if each is None else tuple(each) for each in (operator.outputs, operator.inputs))
    return outputs or inputs[:1] * 2


def placed(model):
    """Return what the plug-in selects, without compiling it."""
    named = with_unique_names(model)
    content, log = run_tool("partition", write_model(named))
    if content is None:
        return Answer(_cause(log))
    count = int(re.search(r"yielded (\d+) new subgraphs", log)[1])
    on_cpu = _left_on_cpu(named, content, count)
    main = enumerate(model.subgraphs[0].operators)
    is_lost = any(each.name == "CALL_ONCE" and (0, at) not in on_cpu for at, each in main)
    return Answer(wrong="it drops CALL_ONCE" if is_lost else None, on_cpu=on_cpu, partitions=count)


def answer(model):
    found = placed(model)
    if not found.partitions:
        return found
    device = "npu" if found.partitions == 1 else "cpu"
    content, log = run_tool("apply", write_model(with_unique_names(model)), device)
    steps = re.findall("Using Intel OpenVINO device|Compiling partition", log)
    return found if content or steps[-1:] == ["Compiling partition"] else Answer(_cause(log))


def probe_answers(probes):
    """Probes of one operator go side by side, and a batch that fails is halved. LiteRT must run them.

    The prediction only sorts them, so that few batches fail and most are a single partition.
    """
    valid = {at: assess(each.model, "intel-npu") for at, each in enumerate(probes) if _is_valid(each.model)}
    sound = sorted((at for at in valid if valid[at].runs), key=lambda at: valid[at].delegated_partitions)
    batches = [sound[start : start + _BATCH] for start in range(0, len(sound), _BATCH)]
    batches += [[at] for at in valid if not valid[at].runs]
    answers = [None] * len(probes)
    while batches:
        batch = batches.pop()
        found = answer(side_by_side([probes[at] for at in batch]))
        if found.failure and len(batch) > 1:
            batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
            continue
        for position, at in enumerate(batch):
            is_left = not found.failure and (0, position) in found.on_cpu
            answers[at] = found if found.failure else Answer(on_cpu=((0, 0),) * is_left)
    return answers


def _is_valid(model):
    return values.cpu_outputs(model, values.seeded_inputs(model)) is not None
