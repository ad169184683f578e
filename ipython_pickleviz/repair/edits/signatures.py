"""Add and remove the parameters of LibCST functions, and the arguments of calls."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.layout import parse_expression

_TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def with_parameter(parameters: cst.Parameters, edit: ops.AddParameter) -> cst.Parameters:
    """Return the parameters with one more."""
    new = cst.Param(cst.Name(edit.name))
    if edit.default:
        new = new.with_changes(default=parse_expression(edit.default), equal=_TIGHT_EQUAL)
    if not edit.leading:
        return parameters.with_changes(kwonly_params=[*parameters.kwonly_params, new])
    field = "posonly_params" if parameters.posonly_params else "params"
    return parameters.with_changes(**{field: [new, *getattr(parameters, field)]})


def without_parameter(parameters: cst.Parameters, name: str) -> cst.Parameters:
    """Return the parameters less the named one."""

    def kept(items: Sequence[cst.Param]) -> list[cst.Param]:
        rest = [item for item in items if item.name.value != name]
        if rest and rest[-1] is not items[-1]:
            rest[-1] = rest[-1].with_changes(comma=items[-1].comma)
        return rest

    named = kept(parameters.kwonly_params)
    bare_star = isinstance(parameters.star_arg, cst.ParamStar) and not named
    star = cst.MaybeSentinel.DEFAULT if bare_star else parameters.star_arg
    return parameters.with_changes(params=kept(parameters.params), kwonly_params=named, star_arg=star)


def with_argument(call: cst.Call, edit: ops.AddArgument) -> cst.Call:
    """Return the call with one more keyword argument, laid out like the others."""
    new = cst.Arg(parse_expression(edit.value), keyword=cst.Name(edit.name), equal=_TIGHT_EQUAL)
    if not call.args:
        return call.with_changes(args=[new])
    last = call.args[-1]
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        last = last.with_changes(value=last.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]))
    if isinstance(last.comma, cst.Comma) and isinstance(call.whitespace_before_args, cst.ParenthesizedWhitespace):
        closing, opening = last.comma.whitespace_after, call.whitespace_before_args
        if isinstance(closing, cst.ParenthesizedWhitespace):  # one argument a line
            new = new.with_changes(
                comma=cst.Comma(whitespace_after=closing.with_changes(first_line=cst.TrailingWhitespace()))
            )
            between = closing.with_changes(last_line=opening.last_line, empty_lines=())
            last = last.with_changes(comma=cst.Comma(whitespace_after=between))
    return call.with_changes(args=[*call.args[:-1], last, new])
