package metadata

import (
	"iter"
	"slices"
)

// pageSize keeps both a page and the list of pages to a few KiB, in a topic of 50,000 partitions.
const pageSize = 256

// Partitions are a topic's partitions, by index. They lie in pages that successive images share,
// so a change of one partition copies one page, and is found again without looking into the others.
type Partitions struct {
	pages [][]*Partition // all full but the last
}

// Len returns the number of partitions.
func (all Partitions) Len() int {
	if len(all.pages) == 0 {
		return 0
	}
	last := len(all.pages) - 1
	return last*pageSize + len(all.pages[last])
}

// Has reports whether there is a partition with an index.
func (all Partitions) Has(index int32) bool { return index >= 0 && int(index) < all.Len() }

// At returns the partition with an index, which must exist.
func (all Partitions) At(index int32) *Partition { return all.pages[index/pageSize][index%pageSize] }

// All yields every partition, in order.
func (all Partitions) All() iter.Seq2[int32, *Partition] { return all.ChangedSince(Partitions{}) }

// Indexes returns the index of every partition, in order.
func (all Partitions) Indexes() []int32 {
	indexes := make([]int32, all.Len())
	for i := range indexes {
		indexes[i] = int32(i)
	}
	return indexes
}

// ChangedSince yields, in order, the partitions that are new or have been replaced since an earlier image.
func (all Partitions) ChangedSince(was Partitions) iter.Seq2[int32, *Partition] {
	return func(yield func(int32, *Partition) bool) {
		for n, page := range all.pages {
			if all.sharesPage(was, n) {
				continue
			}
			for i, p := range page {
				index := int32(n*pageSize + i)
				if was.Has(index) && was.At(index) == p {
					continue
				}
				if !yield(index, p) {
					return
				}
			}
		}
	}
}

func (all Partitions) sharesPage(other Partitions, n int) bool {
	return n < len(other.pages) && &all.pages[n][0] == &other.pages[n][0]
}

// plus returns the partitions with more after them.
func (all Partitions) plus(more []*Partition) Partitions {
	pages := slices.Clone(all.pages)
	if all.Len()%pageSize != 0 {
		last := len(pages) - 1
		pages, more = pages[:last], slices.Concat(pages[last], more)
	}
	for page := range slices.Chunk(more, pageSize) {
		pages = append(pages, slices.Clone(page))
	}
	return Partitions{pages}
}

// replacing returns the partitions with some of them replaced.
func (all Partitions) replacing(byIndex map[int32]*Partition) Partitions {
	next := Partitions{slices.Clone(all.pages)}
	for index, p := range byIndex {
		n := int(index / pageSize)
		if next.sharesPage(all, n) {
			next.pages[n] = slices.Clone(all.pages[n])
		}
		next.pages[n][index%pageSize] = p
	}
	return next
}
