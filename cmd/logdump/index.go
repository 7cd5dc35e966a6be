package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
)

func indexCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "index FILE",
		Short: "Print an .index, .timeindex or .txnindex file",
		Long: `Print the entries of an .index, .timeindex or .txnindex file, with absolute
offsets. This checks their order; 'logdump verify FILE' holds them against the
segment.`,
		Example: "  logdump index data/orders-0/00000000000000004096.timeindex",
		Args:    paths(1, 1, "one .index, .timeindex or .txnindex file"),
		RunE:    withOutput(printIndex),
	}
}

func printIndex(out *output, args []string) error {
	x, err := inspect.ReadIndex(args[0])
	if err != nil {
		return err
	}
	for i := range x.Offsets.Len() {
		e := x.Offsets.At(i)
		printEntry(out, fmt.Sprintf("offset=%d position=%d", e.Offset, e.Position),
			fmt.Sprintf(`{"offset":%d,"position":%d}`, e.Offset, e.Position))
	}
	for i := range x.Times.Len() {
		e := x.Times.At(i)
		printEntry(out, fmt.Sprintf("timestamp=%s offset=%d", terminal.FormatTime(e.Timestamp), e.Offset),
			fmt.Sprintf(`{"timestamp":%d,"offset":%d}`, e.Timestamp, e.Offset))
	}
	for _, e := range x.Aborts {
		printEntry(out,
			fmt.Sprintf("producer_id=%d first_offset=%d last_offset=%d last_stable_offset=%d", e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset),
			fmt.Sprintf(`{"producer_id":%d,"first_offset":%d,"last_offset":%d,"last_stable_offset":%d}`, e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset))
	}
	entries := x.Offsets.Len() + x.Times.Len() + len(x.Aborts)
	switch {
	case x.Fault != nil:
		return fmt.Errorf("%w; %s", *x.Fault, indexAdvice)
	case out.JSON:
	case x.Padding > 0:
		out.linef("(%s, then %s of zeros, as a live or crashed Kafka leaves)", terminal.Count(int64(entries), "entry", "entries"), byteSize(x.Padding))
	case entries == 0:
		out.Line("(no entries)")
	}
	return nil
}

func printEntry(out *output, text, object string) {
	if out.JSON {
		text = object
	}
	out.Line(text)
}

// indexAdvice names all three files, since Kafka rebuilds them only if it finds no .index.
const indexAdvice = "to have a wrong index rebuilt, remove its segment's .index, .timeindex and .txnindex while the log is closed"
