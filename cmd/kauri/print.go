package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// blank fills a cell that has no value, so that a script can still split a row at spaces.
const blank = "-"

// printList prints items as JSON lines, or as a table. columns has the headings, separated by
// spaces.
func printList[T any](out *terminal.Output, items []T, columns string, row func(T) []any) {
	if out.JSON {
		for _, item := range items {
			out.Object(item)
		}
		return
	}
	rows := [][]string{strings.Fields(columns)}
	for _, item := range items {
		var cells []string
		for _, value := range row(item) {
			cells = append(cells, cell(value))
		}
		rows = append(rows, cells)
	}
	out.Table(rows)
}

// printSection adds a table to a description, unless it would be empty.
func printSection[T any](out *terminal.Output, items []T, columns string, row func(T) []any) {
	if len(items) > 0 {
		out.Line("")
		printList(out, items, columns, row)
	}
}

// describeEach makes the RunE of a describe command. A description that comes with an error is
// printed too, as far as it goes.
func describeEach[T any](describe func(*cluster, context.Context, string) (*T, error), print func(*terminal.Output, *T)) func(*cobra.Command, []string) error {
	printed := false
	return forEachName(func(ctx context.Context, c *cluster, out *terminal.Output, name string) error {
		description, err := describe(c, ctx, name)
		switch {
		case description == nil:
		case out.JSON:
			out.Object(description)
		default:
			if printed {
				out.Line("")
			}
			print(out, description)
			printed = true
		}
		return err
	})
}

func printFact(out *terminal.Output, name string, value any) {
	out.Line(fmt.Sprintf("  %-13s %s", name, cell(value)))
}

// report prints what a command has done: the object for --json, or the text.
func report(out *terminal.Output, object any, format string, args ...any) {
	if out.JSON {
		out.Object(object)
	} else {
		out.Line(fmt.Sprintf(format, args...))
	}
}

func cell(value any) string {
	switch value := value.(type) {
	case *int64:
		if value == nil {
			return blank
		}
		return fmt.Sprint(*value)
	case bool:
		return map[bool]string{true: "yes", false: "no"}[value]
	case []int32:
		return cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ","), blank)
	}
	return cmp.Or(fmt.Sprint(value), blank)
}
