package repair

import "github.com/kauri/kauri/internal/store/manifest"

// mayTrust reports whether [Options.Only] lets a segment go unread.
func (p *planner) mayTrust(in *input) bool {
	if p.opts.Only == "" || p.opts.Only == in.name || p.opts.Truncate {
		return false
	}
	if in.tail && (!p.mark.AtRest || p.mark.Intent != manifest.None) {
		return false // the mark may not describe all of it
	}
	return !in.missing && in.asStored() && in.size == in.stored.Size && in.name == manifest.LogName(in.base) && in.base >= p.next
}

// keepAsListed plans no change to a segment or its indexes.
func (p *planner) keepAsListed(in *input) {
	if p.first < 0 {
		p.first = in.base
	}
	p.next, p.reachedEnd, p.rewritten = in.stored.Next, max(p.reachedEnd, in.stored.Next), false
	p.outputs = append(p.outputs, &output{entry: *in.stored, from: in, inPlace: true})
}
