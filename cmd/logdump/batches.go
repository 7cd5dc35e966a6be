package main

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

func batchesCommand() *cobra.Command {
	f := newFilter()
	var skipDamaged bool
	cmd := &cobra.Command{
		Use:   "batches PATH...",
		Short: "Print the header of each batch",
		Long: `Print the header of each batch, control batches included: its position, offsets,
format, codec, leader epoch, producer, transaction marker and delete horizon.`,
		Example: "  logdump batches data/orders-0 --from 4096 --to 5000",
		Args:    somePaths,
		PreRunE: func(*cobra.Command, []string) error { return f.validate() },
		RunE: withOutput(func(out *output, args []string) error {
			logs, err := openLogs(out, "reading", args)
			for _, log := range logs {
				listBatches(out, newListing(log, logs, f.bounds), f, skipDamaged)
			}
			return err
		}),
	}
	f.addRangeFlags(cmd.Flags())
	cmd.Flags().BoolVar(&skipDamaged, "skip-damaged", false, "report damage and go on at the next sound batch")
	return cmd
}

func listBatches(out *output, l *listing, f *filter, skipDamaged bool) {
	var file string
	l.drain(out, skipDamaged, func() bool { return true }, func(batch inspect.Batch) error {
		if f.timed && !holdsTime(batch, f) {
			return nil
		}
		header, err := describeBatch(batch)
		if err != nil {
			return batch.Blame(err)
		}
		if header.BaseOffset >= l.to {
			return nil
		}
		if out.JSON {
			header.origin = originOf(l.log)
			out.Object(header)
			return nil
		}
		if batch.File != file {
			file = batch.File
			out.Line(file)
		}
		out.Line(header.String())
		return nil
	})
}

// holdsTime reports whether a batch has a record in the filter's time range. It is also
// true of a batch that does not decode, so that the damage is shown.
func holdsTime(batch inspect.Batch, f *filter) bool {
	if f.inTime(batch.MaxTimestamp()) {
		return true
	}
	for r, err := range batch.Records(0) {
		if err != nil || f.inTime(inspect.Millis(&r)) {
			return true
		}
	}
	return false
}

type batchHeader struct {
	origin
	File             string `json:"file"`
	Position         int64  `json:"position"`
	Size             int    `json:"size"`
	BaseOffset       int64  `json:"base_offset"`
	LastOffset       int64  `json:"last_offset"`
	Count            int32  `json:"count"`
	Magic            int8   `json:"magic"`
	Codec            string `json:"codec"`
	CRC              uint32 `json:"crc"`
	MaxTimestamp     int64  `json:"max_timestamp"`
	LogAppendTime    bool   `json:"log_append_time"`
	LeaderEpoch      int32  `json:"leader_epoch"`
	ProducerID       int64  `json:"producer_id"`
	ProducerEpoch    int16  `json:"producer_epoch"`
	BaseSequence     int32  `json:"base_sequence"`
	Transactional    bool   `json:"transactional"`
	Control          string `json:"control,omitempty"`
	CoordinatorEpoch *int32 `json:"coordinator_epoch,omitempty"`
	DeleteHorizon    *int64 `json:"delete_horizon,omitempty"`
}

func describeBatch(batch inspect.Batch) (*batchHeader, error) {
	producer := batch.Producer()
	h := &batchHeader{
		File: filepath.Base(batch.File), Position: batch.Position, Size: batch.Size(),
		BaseOffset: batch.BaseOffset(), LastOffset: batch.LastOffset(), Count: batch.Count(),
		Magic: batch.Magic(), Codec: batch.Codec().String(), CRC: batch.CRC(),
		MaxTimestamp: batch.MaxTimestamp(), LogAppendTime: batch.LogAppendTime(), LeaderEpoch: batch.LeaderEpoch(),
		ProducerID: producer.ID, ProducerEpoch: producer.Epoch, BaseSequence: producer.BaseSequence,
		Transactional: batch.Transactional(),
	}
	if horizon, ok := batch.DeleteHorizon(); ok {
		h.DeleteHorizon = &horizon
	}
	if marker, ok := batch.Marker(); ok {
		h.CoordinatorEpoch = &marker.CoordinatorEpoch
	}
	if h.Count >= 0 && !batch.Control() {
		return h, nil
	}
	// Only the records tell a v0 or v1 wrapper's first offset and count, and a control batch's type.
	h.Count = 0
	if batch.Control() {
		h.Control = "empty"
	}
	for r, err := range batch.Records(0) {
		switch {
		case err != nil:
			return nil, err
		case h.Count > 0:
		case batch.Control():
			h.Control = controlType(&r)
		default:
			h.BaseOffset = r.Offset
		}
		h.Count++
	}
	return h, nil
}

func controlType(r *record.Record) string {
	names := [...]string{"abort", "commit", "leader-change", "snapshot-header", "snapshot-footer", "kraft-version", "voters"}
	if len(r.Key) < 4 {
		return "unknown"
	}
	kind := binary.BigEndian.Uint16(r.Key[2:]) // after the version
	if int(kind) >= len(names) {
		return fmt.Sprintf("type-%d", kind)
	}
	return names[kind]
}

// String leaves out the fields that are not set.
func (h *batchHeader) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "  position=%d size=%d offsets=%d..%d count=%d format=v%d codec=%s crc=%08x max_timestamp=%s",
		h.Position, h.Size, h.BaseOffset, h.LastOffset, h.Count, h.Magic, h.Codec, h.CRC, terminal.FormatTime(h.MaxTimestamp))
	if h.LogAppendTime {
		text.WriteString(" log_append_time")
	}
	if h.LeaderEpoch != -1 {
		fmt.Fprintf(&text, " leader_epoch=%d", h.LeaderEpoch)
	}
	if h.ProducerID != -1 {
		fmt.Fprintf(&text, " producer_id=%d producer_epoch=%d", h.ProducerID, h.ProducerEpoch)
	}
	if h.BaseSequence != -1 {
		fmt.Fprintf(&text, " base_sequence=%d", h.BaseSequence)
	}
	if h.Transactional {
		text.WriteString(" transactional")
	}
	if h.Control != "" {
		text.WriteString(" control=" + h.Control)
	}
	if h.CoordinatorEpoch != nil {
		fmt.Fprintf(&text, " coordinator_epoch=%d", *h.CoordinatorEpoch)
	}
	if h.DeleteHorizon != nil {
		text.WriteString(" delete_horizon=" + terminal.FormatTime(*h.DeleteHorizon))
	}
	return text.String()
}
