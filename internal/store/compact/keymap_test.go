package compact

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
)

func (m *keyMap) allocated() (bytes int64) {
	for _, s := range m.shards {
		bytes += int64(cap(s.slots) * slotBytes)
	}
	for _, chunk := range m.chunks {
		bytes += int64(cap(chunk))
	}
	return bytes
}

func TestKeyMapIsAMapWithinItsBound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := keyMap{hash: xxhash.Sum64, bound: rapid.SampledFrom([]int64{1, 200, 5000, 2 << 20}).Draw(t, "bound")}
		if fixed := rapid.SampledFrom([]uint64{0, 1, math.MaxUint64}).Draw(t, "hash"); fixed != 1 {
			m.hash = func([]byte) uint64 { return fixed }
		}
		want := map[string]int64{}
		for i, n := range rapid.SliceOfN(rapid.IntRange(0, 200), 1, 300).Draw(t, "keys") {
			key, offset := strings.Repeat("k", n), 1<<40+int64(i)
			if n%50 == 49 {
				key = strings.Repeat(key, 1400) // more than a chunk
			}
			if old, known := want[key]; !known && m.newest([]byte(key)) != -1 {
				t.Fatalf("key %d was never put", n)
			} else if m.put([]byte(key), offset) {
				want[key] = offset
			} else if known || i == 0 {
				t.Fatalf("key %d, last at %d, needs no room but was refused", n, old)
			}
			m.warm([]uint64{m.hash([]byte(key)), m.hash(nil)})
			if len(want) > 1 && m.allocated() > m.bound {
				t.Fatalf("%d bytes for %d keys", m.allocated(), len(want))
			}
		}
		for key, offset := range want {
			if got := m.newest([]byte(key)); got != offset {
				t.Fatalf("key of %d bytes is at %d, want %d", len(key), got, offset)
			}
		}
	})
}

func TestKeyMapGrowsWithNeed(t *testing.T) {
	const keyBytes, overhead = 16, 24
	m := keyMap{hash: xxhash.Sum64, bound: 4 << 20}
	key := func(i int64) []byte { return fmt.Appendf(nil, "%0*d", keyBytes, i) }
	var n int64
	for ; m.put(key(n), n); n++ {
		if n == 100 && m.allocated() > 2*maxChunkBytes {
			t.Errorf("%d bytes for 100 keys", m.allocated())
		}
	}
	if m.allocated() > m.bound || n < m.bound/(keyBytes+overhead) {
		t.Errorf("full at %d keys in %d bytes", n, m.allocated())
	}
	for i := range n {
		if got := m.newest(key(i)); got != i {
			t.Fatalf("key %d is at %d", i, got)
		}
	}
}

func TestKeyMapIsFullWhenOffsetsOutgrowIt(t *testing.T) {
	m, key := keyMap{hash: xxhash.Sum64, bound: 1 << 20}, []byte("a")
	if !m.put(key, 5) || !m.put(key, 5+math.MaxUint32) || m.put(key, 6+math.MaxUint32) || m.newest(key) != 5+math.MaxUint32 {
		t.Errorf("the key is at %d", m.newest(key))
	}
}
