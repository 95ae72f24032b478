"""The mutants of the reference, by cosmic-ray's operators."""

import ast
from collections import Counter
from dataclasses import dataclass, replace

from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

# Of the swaps of one operator for another, the plausible ones. The rest only raise at once, and
# would flatter the score.
SWAPS = {
    "Add_Sub", "Sub_Add", "Mul_Div", "Mul_Add", "Div_Mul", "Mod_FloorDiv", "Mod_Sub",
    "BitOr_BitAnd", "BitOr_BitXor", "BitAnd_BitOr", "BitXor_BitAnd",
    "Eq_NotEq", "Eq_LtE", "Eq_GtE", "NotEq_Eq", "NotEq_Lt", "NotEq_Gt", "Is_IsNot", "IsNot_Is",
    "Lt_LtE", "Lt_GtE", "LtE_Lt", "LtE_Gt", "Gt_GtE", "Gt_LtE", "GtE_Gt", "GtE_Lt",
    "Delete_USub", "Delete_Not", "Delete_Invert",
}  # fmt: skip


@dataclass(frozen=True)
class Mutant:
    """`name` is its module, its function and the changed line. `lines` span that statement."""

    name: str
    module: str
    file: str
    source: str
    lines: list[int]
    runs_on_import: bool


def mutants(package):
    for path in sorted(package.rglob("*.py")):
        module = ".".join(path.relative_to(package).with_suffix("").parts)
        module = module.removesuffix(".__init__")
        file = str(path.relative_to(package.parent))
        yield from told_apart(list(of_module(module, file, path.read_text("utf-8"))))


def told_apart(found):
    """Number the namesakes, so that the excuse of one can never cover another."""
    totals, seen = Counter(each.name for each in found), Counter()
    for each in found:
        seen[each.name] += 1
        number = f" ({seen[each.name]} of {totals[each.name]})" if totals[each.name] > 1 else ""
        yield replace(each, name=each.name + number)


def of_module(module, file, source):
    nodes, seen = list(ast_nodes(get_ast(source))), {ast.dump(ast.parse(source))}
    for operator in operators():
        places = [node for node in nodes for _ in operator.mutation_positions(node)]
        for occurrence, node in enumerate(places):
            if is_for_type_checkers(node):
                continue
            changed = mutate_code(source, operator, occurrence)
            if not is_new(changed, seen):
                continue
            pairs = zip(source.splitlines(), changed.splitlines(), strict=False)
            line = next(new for old, new in pairs if new != old).partition("  # ")[0]
            if node.type == "decorator":
                line = f"no {node.get_code(include_prefix=False)}"
            name = f"{module} {scope(node)}: {' '.join(line.split())}"
            statement = node.search_ancestor("simple_stmt") or node
            lines = list(range(statement.start_pos[0], node.end_pos[0] + 1))
            yield Mutant(name, module, file, changed, lines, not is_in_a_function(node))


def is_in_a_function(node):
    body = node.search_ancestor("suite")
    return body is not None and (body.parent.type == "funcdef" or is_in_a_function(body))


def operators():
    for name in sorted(plugins.operator_names()):
        swap = name.partition("Operator_")[2]
        if (swap in SWAPS or not swap) and not plugins.get_operator(name).arguments():
            yield plugins.get_operator(name)()


def is_for_type_checkers(node):
    """Annotations, aliases and overloads have no behaviour to change."""
    code, before = node.get_code(include_prefix=False), node.get_previous_sibling()
    if node.type == "decorated" and code.startswith("@overload"):
        return True
    if before is not None and node.parent.type in ("tfpdef", "annassign", "funcdef"):
        annotates = before.type == "operator" and before.value in (":", "->")
        if (annotates and node.type != "suite") or ": TypeAlias" in node.parent.get_code()[:11]:
            return True
    return node.parent is not None and is_for_type_checkers(node.parent)


def is_new(source, seen):
    """Whether this is Python, and no other mutant is the same program."""
    try:
        tree = ast.dump(ast.parse(source.replace("not not ", "")))
    except SyntaxError:
        return False
    return tree not in seen and not seen.add(tree)


def scope(node):
    owner = node.search_ancestor("funcdef", "decorated", "classdef")
    owner = owner.children[-1] if owner and owner.type == "decorated" else owner
    return owner.name.value if owner else "top"
