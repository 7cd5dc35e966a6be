package main

import (
	"errors"
	"fmt"
	"image/color"
	"math"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

// People with colour blindness can tell these colours apart.
var green, orange, blue, grey = color.RGBA{0, 130, 100, 255}, color.RGBA{230, 140, 0, 255}, color.RGBA{80, 160, 225, 255}, color.RGBA{150, 150, 150, 255}

// A bar is one value with its name.
type bar struct {
	name  string
	value float64
	color color.Color
}

func newPlot(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Title.Padding, p.Legend.Top, p.Legend.Left = title, 6, true, true
	return p
}

// bars draws horizontal bars, each labelled with its value, so that they need no axis.
func bars(title string, all ...bar) *plot.Plot {
	p, labels := newPlot(title), plotter.XYLabels{}
	var names []string
	var longest float64
	for _, b := range slices.Backward(all) {
		chart, _ := plotter.NewBarChart(plotter.Values{b.value}, 13) // it fails only without a value
		chart.Horizontal, chart.XMin, chart.Color, chart.LineStyle.Width = true, float64(len(names)), b.color, 0
		p.Add(chart)
		labels.XYs, labels.Labels = append(labels.XYs, plotter.XY{X: b.value, Y: chart.XMin}), append(labels.Labels, short(b.value))
		names, longest = append(names, b.name), max(longest, b.value)
	}
	values, _ := plotter.NewLabels(labels) // as above
	values.Offset = vg.Point{X: 4, Y: -3}
	p.Add(values)
	p.NominalY(names...)
	p.HideX()
	p.X.Max, p.Y.Min, p.Y.Max = 1.2*longest, -0.6, float64(len(names))-0.4
	return p
}

// A curve has one value for each of a chart's steps.
type curve struct {
	name   string
	values []float64
	color  color.Color
}

// curves draws lines on a logarithmic scale.
func curves(title, across string, steps []string, all ...curve) *plot.Plot {
	p := newPlot(title)
	for _, c := range all {
		var points plotter.XYs
		for i, value := range c.values {
			points = append(points, plotter.XY{X: float64(i), Y: value})
		}
		line, dots, _ := plotter.NewLinePoints(points) // it fails only for what is no number
		line.Color, line.Width, dots.Color, dots.Shape = c.color, 2, c.color, draw.CircleGlyph{}
		p.Add(line, dots)
		p.Legend.Add(c.name, line)
	}
	p.NominalX(steps...)
	p.X.Label.Text, p.Y.Scale = across, plot.LogScale{}
	p.Y.Min, p.Y.Max = math.Pow(10, math.Floor(math.Log10(p.Y.Min))), math.Pow(10, math.Ceil(math.Log10(2*p.Y.Max)))
	p.Y.Tick.Marker = plot.TickerFunc(func(low, high float64) (ticks []plot.Tick) {
		for value := low; value < 2*high; value *= 10 {
			ticks = append(ticks, plot.Tick{Value: value, Label: short(value)})
		}
		return ticks
	})
	p.Add(&plotter.Grid{Horizontal: draw.LineStyle{Color: color.Gray{Y: 225}, Width: 0.5}})
	return p
}

// A chart is rows of plots.
type chart struct {
	rowHeight vg.Length
	rows      [][]*plot.Plot
}

func (c chart) save(path string) error {
	image := vgimg.NewWith(vgimg.UseWH(700, c.rowHeight*vg.Length(len(c.rows))), vgimg.UseDPI(110))
	tiles := draw.Tiles{Rows: len(c.rows), Cols: len(c.rows[0]), PadX: 20, PadY: 14, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 8}
	for i, places := range plot.Align(c.rows, tiles, draw.New(image)) {
		for j, place := range places {
			c.rows[i][j].Draw(place)
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	return errors.Join(err, file.Close())
}

// Chart links to a chart, which is drawn if its section is written. So the section also needs the
// chart's figures.
func (f *figures) Chart(name, description string) (string, error) {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	switch name {
	case "kafka":
		f.charts[name] = chart{170, [][]*plot.Plot{
			{f.kafka("produced a second", "Records a second; only kauri syncs"), f.kafka("produced: broker's ns", "CPU ns a record (less is better)")},
			{f.kafka("consumed a second", "Records consumed a second"), f.kafka("resident MiB", "Resident MiB (less is better)")},
		}}
	case "latency":
		f.charts[name] = chart{190, [][]*plot.Plot{
			{f.latency("100 B, 1 partition(s), 1 replica(s)"), f.latency("1024 B, 1 partition(s), 1 replica(s)")},
			{f.latency("1024 B, 64 partition(s), 1 replica(s)"), f.latency("1024 B, 1 partition(s), 3 replica(s)")},
		}}
	case "growth":
		f.charts[name] = chart{240, [][]*plot.Plot{f.growth()}}
	case "peers":
		f.charts[name] = chart{120, [][]*plot.Plot{
			{f.peers("enqueue 100", "One goroutine, 100 B; only kauri syncs"), f.peers("writers 100", "64 writers, 100 B; all sync")},
			{f.peers("single 100", "One record a call, 100 B; none syncs"), f.peers("scan 1024", "Scan, 1 KiB")},
		}}
	case "sequential":
		f.charts[name] = chart{120, [][]*plot.Plot{{f.sequential(false), f.sequential(true)}, {f.scattered(128), f.scattered(2000)}}}
	default:
		return "", fmt.Errorf("there is no chart %q", name)
	}
	return fmt.Sprintf("![%s](charts/%s.png)", description, name), nil
}

// rate is the bar for a benchmark's records a second.
func (f *figures) rate(name, benchmark string, color color.Color) bar {
	return bar{name, median(f.get("alone", benchmark, "records/s").Ours), color}
}

func (f *figures) sequential(syncs bool) *plot.Plot {
	mode := fmt.Sprintf("/sync=%t/size=4KiB", syncs)
	return bars("4 KiB writes a second, "+map[bool]string{false: "unsynced", true: "each synced"}[syncs],
		f.rate("sequential", "SequentialWrite"+mode, grey), f.rate("random", "RandomWrite"+mode, grey), f.rate("kauri's Append", "Append"+mode, green))
}

func (f *figures) scattered(logs int) *plot.Plot {
	const benchmark = "ScatteredAppend/logs=%d/set=%t/size=100B"
	return bars(fmt.Sprintf("Durable 100 B appends a second over %d logs", logs),
		f.rate("opened alone", fmt.Sprintf(benchmark, logs, false), blue), f.rate("in a Set", fmt.Sprintf(benchmark, logs, true), green),
		f.rate("all to one log", fmt.Sprintf(benchmark, 1, false), grey))
}

func (f *figures) peers(work, title string) *plot.Plot {
	all := []bar{{"kauri", median(f.get("peers", work, "kauri").Ours), green}}
	for _, r := range f.results {
		if r.Section == "peers" && r.Work == work && r.Unit != "kauri" && !strings.HasPrefix(r.Unit, "raw") {
			all = append(all, bar{r.Unit, median(r.Ours), grey})
		}
	}
	slices.SortFunc(all[1:], func(a, b bar) int { return strings.Compare(a.name, b.name) })
	return bars(title, all...)
}

func (f *figures) kafka(unit, title string) *plot.Plot {
	var all []bar
	for _, partitions := range []int{1, 64, 1000} {
		r := f.beside("only kauri syncs", fmt.Sprintf("1024 B, %d partition(s), 1 replica(s)", partitions), unit)
		all = append(all, bar{strings.Replace(fmt.Sprint(partitions, " partitions, kauri"), "1 partitions", "1 partition", 1), median(r.Ours), green}, bar{"Kafka", median(r.Theirs), orange})
	}
	return bars(title, all...)
}

func (f *figures) latency(work string) *plot.Plot {
	steps, ours, theirs := []string{"p50", "p90", "p99", "p99.9"}, curve{name: "kauri", color: green}, curve{name: "Kafka", color: orange}
	for _, step := range steps {
		r := f.beside("latency", work, step+" ms")
		ours.values, theirs.values = append(ours.values, median(r.Ours)), append(theirs.values, median(r.Theirs))
	}
	p := curves(strings.NewReplacer("1024 B", "1 KiB", ", 1 partition(s)", "", "1 replica(s)", "1 replica", "(s)", "s").Replace(work), "", steps, ours, theirs)
	p.Y.Label.Text, p.Y.Min, p.Y.Max = "ms", min(p.Y.Min, 1), max(p.Y.Max, 10_000)
	return p
}

func (f *figures) growth() []*plot.Plot {
	along := func(name string, color color.Color, section, prefix string, steps []string, unit string, divisor float64) curve {
		c := curve{name: name, color: color}
		for _, step := range steps {
			c.values = append(c.values, median(f.get(section, prefix+step, unit).Ours)/divisor)
		}
		return c
	}
	sizes, counts := []string{"40", "400", "4000"}, []string{"100", "1000", "10000"}
	return []*plot.Plot{
		curves("Ten times the data, twice", "MiB in one log", sizes,
			along("Open, µs", blue, "alone", "Growth/", sizes, "open-µs", 1), along("random Get, µs", green, "alone", "Growth/", sizes, "ns/op", 1000)),
		curves("Ten times the partitions, twice", "partitions of one broker", counts,
			along("ms to serve after a restart", blue, "partitions", "", counts, "ms to serve after a stop", 1), along("resident MiB", green, "partitions", "", counts, "resident MiB", 1)),
	}
}
