package main

import (
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/kauri/kauri/internal/tool/inspect"
	"github.com/kauri/kauri/internal/tool/terminal"
)

// Work that ends within one interval never shows a bar.
const progressInterval = 200 * time.Millisecond

// progress is a bar of bytes read. The zero progress shows nothing.
type progress struct {
	mu    sync.Mutex               // guards the rest, and the terminal
	bar   *progressbar.ProgressBar // nil unless started
	read  int64
	drawn time.Time
	shown bool
}

// startProgress shows how much of the logs has been read, if standard error is a terminal.
// Call it before the first read.
func (o *output) startProgress(verb string, logs []*inspect.Log) {
	var total int64
	for _, log := range logs {
		total += log.Size()
	}
	if !terminal.Is(o.Stderr) || total <= 0 {
		return
	}
	p := &o.progress
	p.bar = progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(o.Stderr), progressbar.OptionSetDescription(verb), progressbar.OptionSetWidth(20),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
	p.bar.StartWithoutRender() // the rate counts from now
	p.drawn = time.Now()
	for _, log := range logs {
		log.OnRead = p.advance
	}
}

func (p *progress) advance(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.read += bytes
	if p.bar != nil && time.Since(p.drawn) >= progressInterval {
		p.drawn, p.shown = time.Now(), true
		_ = p.bar.Set64(min(p.read, p.bar.GetMax64()-1)) // a live log outgrows its total
	}
}

func (p *progress) stop() { p.hide(func() { p.bar = nil }) }

// hide takes the bar off the terminal while write runs.
func (p *progress) hide(write func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shown {
		p.shown = false
		_ = p.bar.Clear()
	}
	write()
}
