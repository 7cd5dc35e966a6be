package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// blank fills a cell that has no value, so that columns can still be counted.
const blank = "-"

// printList prints items as JSON, or as a table. The columns have spaces between.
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

// printDescriptions prints what describe finds for each name, as JSON or with print.
func printDescriptions[T any](out *terminal.Output, names []string, describe func(string) (*T, error), print func(*T)) error {
	printed := false
	return each(names, func(name string) error {
		description, err := describe(name)
		switch {
		case description == nil:
		case out.JSON:
			out.Object(description)
		default:
			if printed {
				out.Line("")
			}
			print(description)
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
	case []int32:
		return cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ","), blank)
	}
	return cmp.Or(fmt.Sprint(value), blank)
}

// known returns nil, which prints as blank or null, for what offsets lacks.
func known(offsets map[place]int64, p place) *int64 {
	if offset, ok := offsets[p]; ok {
		return &offset
	}
	return nil
}
