// The GPU view: kernels, groups of warps by place, warps and lanes.

import * as vscode from "vscode";

import { type Focusable, type Group, type Kernel, type Lane, messageOf, type Warp } from "../protocol";
import type { Gpu } from "./gpu";

/** A larger group is split into ranges, which are read when they are opened. */
const WARPS_IN_RANGE = 64;

const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;

const count = (number: number, noun: string): string =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const withoutPrefix = (text: string, prefix: string): string =>
  text.startsWith(prefix) ? text.slice(prefix.length) : text;

class Row extends vscode.TreeItem {
  constructor(
    id: string,
    label: string,
    description: string,
    icon: string,
    readonly children?: () => Row[] | Promise<Row[]>,
  ) {
    super(label, children ? Collapsed : None);
    Object.assign(this, { id, description, iconPath: new vscode.ThemeIcon(icon) });
  }

  open(isOpen = true): this {
    this.collapsibleState = isOpen ? Expanded : Collapsed;
    return this;
  }

  leadTo({ coordinates, hasFocus }: Focusable): this {
    this.command = { command: "warpscope.goTo", title: "Move the Focus", arguments: [coordinates] };
    if (hasFocus) {
      this.iconPath = new vscode.ThemeIcon(
        "debug-stackframe",
        new vscode.ThemeColor("debugIcon.breakpointCurrentStackframeForeground"),
      );
    }
    return this;
  }
}

export class GpuView implements vscode.TreeDataProvider<Row> {
  readonly onDidChangeTreeData: vscode.Event<void>;

  constructor(private readonly gpu: Gpu) {
    this.onDidChangeTreeData = gpu.onDidChange;
  }

  getTreeItem(row: Row): Row {
    return row;
  }

  async getChildren(row?: Row): Promise<Row[]> {
    try {
      return this.gpu.isStopped ? await (row?.children?.() ?? this.kernels()) : [];
    } catch (error) {
      // The program may have been resumed since.
      return this.gpu.isStopped ? [new Row(`${row?.id ?? ""}/error`, messageOf(error), "", "error")] : [];
    }
  }

  private async kernels(): Promise<Row[]> {
    const kernels = JSON.parse(await this.gpu.ask("outline")) as Kernel[];
    return kernels.map(({ name, gridDim, blockDim, groups }, number) => {
      const id = `${number}/${name}`;
      return new Row(id, name, `<<<${gridDim}, ${blockDim}>>>`, "symbol-method", () =>
        groups.map((group) => this.group(id, { ...group, place: withoutPrefix(group.place, `${name} at `) })),
      ).open();
    });
  }

  private group(kernelId: string, group: Group): Row {
    // The editor remembers by its id whether a row is open, and the group in focus is to open by itself.
    const id = `${kernelId}/${group.index}/${group.place}/${group.hasFocus}`;
    const range = (_: unknown, index: number): Row => {
      const start = index * WARPS_IN_RANGE;
      const label = `${start + 1} to ${Math.min(start + WARPS_IN_RANGE, group.warps)}`;
      return new Row(`${id}/${start}`, label, "", "list-flat", () => this.warps(id, group, start));
    };
    const ranges = Math.ceil(group.warps / WARPS_IN_RANGE);
    const children = (): Row[] | Promise<Row[]> =>
      ranges > 1 ? Array.from({ length: ranges }, range) : this.warps(id, group, 0);
    const description = `${group.state}, ${count(group.warps, "warp")}, ${count(group.lanes, "lane")}`;
    const icon = group.state === "faulted" ? "error" : "location";
    return new Row(id, group.place, description, icon, children)
      .leadTo(group)
      .open(group.hasFocus && ranges === 1);
  }

  private async warps(groupId: string, group: Group, start: number): Promise<Row[]> {
    const warps = JSON.parse(
      await this.gpu.ask(`outline ${group.index} ${start} ${WARPS_IN_RANGE}`),
    ) as Warp[];
    return warps.map(({ block, index, lanes }) => {
      const label = `block ${block} warp ${index}`;
      const id = `${groupId}/${label}`;
      const lane = (one: Lane): Row =>
        new Row(`${id}/${one.index}`, `thread ${one.thread}`, `lane ${one.index}`, "circle-small").leadTo(
          one,
        );
      const row = new Row(id, label, count(lanes.length, "lane"), "layers", () => lanes.map(lane));
      return row.leadTo(lanes.find((one) => one.hasFocus) ?? lanes[0]).open(warps.length === 1);
    });
  }
}
