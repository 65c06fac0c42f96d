"""Renaming variables in a syntax tree."""

from __future__ import annotations

import ast


class Renamer(ast.NodeTransformer):
    """Changes a word wherever it names a variable, which keeps inner scopes right too."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = {old: new for old, new in names.items() if old != new}

    def visit_Name(self, node: ast.Name) -> ast.Name:
        node.id = self._names.get(node.id, node.id)
        return node

    def visit_Global(self, node: ast.Global) -> ast.Global:
        node.names = [self._names.get(name, name) for name in node.names]
        return node

    def visit_FunctionDef(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    ) -> ast.AST:
        """A parameter keeps its name, for callers use it, and so hides the outer variable."""
        body, node.body = node.body, []
        self.generic_visit(node)
        own = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        inner = Renamer({old: new for old, new in self._names.items() if old not in own})
        node.body = list(map(inner.visit, body)) if isinstance(body, list) else inner.visit(body)
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """So does an attribute, as in `n = n`."""
        targets = [
            (name, name.id)
            for line in node.body
            for name in getattr(line, "targets", [getattr(line, "target", None)])
            if isinstance(name, ast.Name)
        ]
        self.generic_visit(node)
        for name, word in targets:
            name.id = word
        return node
