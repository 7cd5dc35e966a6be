package crash

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/kauri/kauri/segment"
)

// These checks are for a Kafka broker that is started on what a crash left. It
// knows nothing of the mark.

// kafkaEnd returns the next offset by the names and batches alone. It fails if
// Kafka would miss one of the records, or trust a wrong index: it rebuilds a
// segment's indexes only when .index is absent.
func (f files) kafkaEnd(records []entry) (int64, error) {
	var end int64
	var open segment.Transactions
	for _, base := range f.bases() {
		x := indexOf(f[segment.Name(base, segment.LogExt)], base, open)
		end, open = x.Summary().Next, x.Open()
		for len(records) > 0 && records[0].offset >= base && records[0].offset < end {
			records = records[1:]
		}
		if _, trusted := f[segment.Name(base, segment.IndexExt)]; !trusted {
			continue
		}
		want := x.Files()
		for ext, want := range map[string][]byte{
			segment.IndexExt: want.Index, segment.TimeIndexExt: want.TimeIndex, segment.TxnIndexExt: want.TxnIndex,
		} {
			if name := segment.Name(base, ext); !bytes.Equal(f[name], want) {
				return end, fmt.Errorf("Kafka would trust %s, which holds %x and not %x", name, f[name], want)
			}
		}
	}
	if len(records) > 0 && !f.splitting() {
		return end, fmt.Errorf("Kafka would not find offset %d", records[0].offset)
	}
	return end, nil
}

// indexOf indexes a segment's batches up to the first damage.
func indexOf(data []byte, base int64, open segment.Transactions) *segment.Indexer {
	x := segment.NewIndexer(base, open)
	_ = x.Scan(segment.Source{File: bytes.NewReader(data), Base: base, Size: int64(len(data))})
	return x
}

// splitting reports that the kept half of a batch may be in the cut file alone.
func (f files) splitting() bool {
	_, found := f[cutName]
	return found
}

// kafkaNames is what decides which records, producers and epochs Kafka finds.
func (f files) kafkaNames() string {
	names := slices.DeleteFunc(f.names(), func(name string) bool {
		return !strings.HasSuffix(name, segment.LogExt) && !strings.HasSuffix(name, snapshotExt)
	})
	return fmt.Sprintf("%v %q", names, f[epochsName])
}
