package main

import (
	"fmt"
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// widest is the end of the chart's axis, in doublings. Longer bars stop there.
const widest = 3

// A mark is one bar of the chart.
type mark struct {
	name, text string
	doublings  float64 // by which the result is better than its target
	met        bool
}

// chartMarks returns a mark for each goal that has a result and a target other than zero.
func chartMarks(verdicts []verdict) []mark {
	var marks []mark
	for _, v := range verdicts {
		score, ok := v.score()
		if !ok || v.target <= 0 {
			continue
		}
		doublings := math.Log2(score / v.target)
		if !v.metric.higher {
			doublings = -doublings
		}
		marks = append(marks, mark{
			name:      v.row.name + ": " + v.what,
			text:      fmt.Sprintf("%s (target %s)", v.formatScore(score), v.formatTarget()),
			doublings: max(-widest, min(doublings, widest)),
			met:       v.status() == met,
		})
	}
	return marks
}

func newPlot(title string) *plot.Plot {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	p := plot.New()
	p.Title.Text = title
	return p
}

// drawChart writes the marks, first on top, in the format that path ends in.
func drawChart(marks []mark, path string) error {
	p := newPlot("keyhold against its targets")
	p.X.Label.Text = "worse or better than the target"

	marks = slices.Clone(marks)
	slices.Reverse(marks)
	var names []string
	var texts plotter.XYLabels
	for i, m := range marks {
		bar, err := plotter.NewBarChart(plotter.Values{m.doublings}, 11)
		if err != nil {
			return err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width = true, float64(i), 0
		if bar.Color = (color.RGBA{R: 0xd5, G: 0x5e, A: 0xff}); m.met {
			bar.Color = color.RGBA{G: 0x72, B: 0xb2, A: 0xff}
		}
		p.Add(bar)
		names = append(names, m.name)
		texts.XYs = append(texts.XYs, plotter.XY{X: max(m.doublings, 0), Y: float64(i)})
		texts.Labels = append(texts.Labels, m.text)
	}
	labels, err := plotter.NewLabels(texts)
	if err != nil {
		return err
	}
	labels.Offset = vg.Point{X: 4, Y: -3}
	target, err := plotter.NewLine(plotter.XYs{{Y: -0.6}, {Y: float64(len(marks)) - 0.4}})
	if err != nil {
		return err
	}
	p.Add(labels, target)
	p.NominalY(names...)

	ticks := plot.ConstantTicks{{Value: 0, Label: "target"}}
	for i := 1.0; i <= widest; i++ {
		factor := times(math.Exp2(i))
		ticks = append(ticks, plot.Tick{Value: -i, Label: factor + " worse"}, plot.Tick{Value: i, Label: factor + " better"})
	}
	p.X.Min, p.X.Max, p.X.Tick.Marker = -widest, widest, ticks
	return p.Save(780, vg.Length(80+17*len(marks)), path)
}
